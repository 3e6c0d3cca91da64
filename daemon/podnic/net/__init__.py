"""All kernel work: namespaces, links, addresses, announcements and the service path."""
