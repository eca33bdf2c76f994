-- The scores of a district, from its sums (unit_terms.sql, edge_terms.sql) and its convex hull.
SELECT
    population,
    area,
    cut_edges,
    cut_length + outer_border AS perimeter,
    conformal_cut_length + conformal_outer_border AS conformal_perimeter,
    4 * pi() * area / nullif(perimeter * perimeter, 0) AS polsby_popper,
    4 * pi() * population / nullif(conformal_perimeter * conformal_perimeter, 0)
        AS conformal_polsby_popper,
    1 / nullif(sqrt(polsby_popper), 0) AS schwartzberg,
    1 / nullif(sqrt(conformal_polsby_popper), 0) AS conformal_schwartzberg,
    area / (pi() * enclosing_radius * enclosing_radius) AS reock,
    area / hull_area AS convex_hull
FROM sums
