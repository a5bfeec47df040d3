"""The components that come with zoo. They register by entry point, as any plugin does."""
