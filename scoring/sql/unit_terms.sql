-- What each unit adds to its district's sums, besides its tallies.
SELECT
    population,
    area,
    outer_border,
    CASE WHEN outer_border = 0 THEN 0
         ELSE sqrt(population / nullif(area, 0)) * outer_border
    END AS conformal_outer_border
FROM units
