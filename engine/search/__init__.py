"""Complete searches, and the driver that turns them into a minimal distortion."""
