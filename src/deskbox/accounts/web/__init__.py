"""What the accounts that are driven through a web app have in common."""
