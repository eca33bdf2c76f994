-- The `edges` view, from each shared border and the two units beside it (a and b).
-- A bridge joins units that share no border: its length and chord are 0.
SELECT
    a.unit AS unit_a,
    b.unit AS unit_b,
    length,
    chord,
    CASE WHEN length = 0 THEN 1 ELSE length / nullif(chord, 0) END AS slack,
    (a.population + b.population) / nullif(a.area + b.area, 0) AS density,
    chord / nullif(sqrt(a.area + b.area), 0) AS waist,
    a.county <> b.county AS crosses_county,
    is_bridge
FROM borders
