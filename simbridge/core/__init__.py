"""What games and learners share: specs, encoders, mappers, experiences and protocols."""
