"""Ready parts for games: places and shapes, 2D physics, and sensors."""
