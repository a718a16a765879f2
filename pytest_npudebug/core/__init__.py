"""What every backend is made of. Knows neither pytest nor any vendor."""
