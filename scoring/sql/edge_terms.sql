-- What each cut edge adds to the sums of the two districts beside it.
SELECT
    1 AS cut_edges,
    crosses_county::INTEGER AS county_cut_edges,
    length AS cut_length,
    slack AS cut_slack,
    sqrt(density) AS cut_root_density,
    sqrt(density) * length AS conformal_cut_length,
    sqrt(density) * chord AS conformal_cut_chord
FROM edges
