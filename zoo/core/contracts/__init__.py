"""What plugins implement and what they are handed. Plugins import these from `zoo`."""
