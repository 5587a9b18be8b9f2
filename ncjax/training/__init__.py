"""What a run is, as pure functions: the recipe, checked rows, the step, the loop, and the model that comes of them."""
