"""Small bundled networks and sample inputs."""
