"""Hard, hierarchical budgets for fleets of AI agents."""
