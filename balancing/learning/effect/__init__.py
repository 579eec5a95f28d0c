"""Effects by row: the model, its fitting, and the functions that it stores."""
