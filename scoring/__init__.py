"""District sums become scores, and edges become λ. The definitions are in `sql/`."""
