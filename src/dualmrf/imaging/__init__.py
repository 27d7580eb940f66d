"""From images to models."""
