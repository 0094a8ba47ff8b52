"""What protocols of learning and search share: a paired gate, splits by family, and a ledger of costs."""
