"""The interpreters behind code contexts. The image's own Python, Bash or Node.js runs them."""
