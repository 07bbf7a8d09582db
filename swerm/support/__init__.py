"""Files, the Hub, masking, parallel work and progress."""
