"""Word times on real speech."""
