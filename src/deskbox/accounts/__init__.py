"""People's accounts: Outlook, WhatsApp, Google Messages and Android."""
