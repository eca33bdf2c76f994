"""Files for exchanging plans with other tools."""
