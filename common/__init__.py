"""What every folder needs: errors, files that users type, progress, and compiled loops."""
