"""A Slack bot that announces requests for approval, and takes clicks as answers."""
