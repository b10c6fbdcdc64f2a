"""The physics of each family of operators. `registry` lists the families."""
