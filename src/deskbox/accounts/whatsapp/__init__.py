"""WhatsApp, natively or through its web app."""
