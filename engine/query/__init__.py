"""Questions about a network: regions, properties and their files."""
