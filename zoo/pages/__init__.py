"""What the HTML pages of the report, the commands and the server share."""
