-- The named λ, over the `edges` view. Edges of low λ tend to become district borders.
SELECT
    1 AS "standard",
    CASE crosses_county WHEN true THEN 1 WHEN false THEN 20 END AS "county",
    length AS "perimeter",
    edges.slack - 1 AS "slack",
    sqrt(density) * length AS "conformal-perimeter",
    sqrt(density) * chord AS "conformal-linear"
FROM edges
