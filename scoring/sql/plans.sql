-- The scores of a plan. total.x, largest.x and smallest.x range over its districts, where x is a
-- district's sum or score (districts.sql); each is NULL if any district's x is.
-- county.split, county.pairs and county.most count the counties that meet several districts, the
-- overlaps of a county with a district, and the most districts that meet any one county.
-- A cut edge borders two districts, hence the halves.
SELECT
    (total.cut_edges / 2)::INTEGER AS cut_edges,
    greatest(largest.population * $districts - total.population,
             total.population - smallest.population * $districts)
        / nullif(total.population, 0) AS max_deviation,
    (total.county_cut_edges / 2)::INTEGER AS county_cut_edges,
    county.split::INTEGER AS split_counties,
    county.pairs::INTEGER AS county_district_pairs,
    total.county_fragments::INTEGER AS county_fragments,
    total.cut_length / 2 AS total_perimeter,
    total.conformal_cut_length / 2 AS conformal_perimeter,
    total.conformal_cut_chord / 2 AS conformal_linear_perimeter,
    total.polsby_popper / $districts AS polsby_popper,
    total.conformal_polsby_popper / $districts AS conformal_polsby_popper,
    total.schwartzberg / $districts AS schwartzberg,
    total.conformal_schwartzberg / $districts AS conformal_schwartzberg,
    total.reock / $districts AS reock,
    total.convex_hull / $districts AS convex_hull,
    total.cut_length / nullif(total.cut_edges, 0) AS mean_cut_length,
    total.cut_slack / nullif(total.cut_edges, 0) AS mean_cut_slack,
    total.cut_root_density / nullif(total.cut_edges, 0) AS mean_cut_root_density,
    total.county_cut_edges / nullif(total.cut_edges, 0) AS county_cut_share,
    county.most::INTEGER AS county_most_districts
FROM over_districts
