"""A study becomes running chains. The only folder that imports Ray or MLflow."""
