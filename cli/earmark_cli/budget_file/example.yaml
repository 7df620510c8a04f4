# Your budgets. `earmark plan` shows how the live tree differs from this file, and `earmark apply` makes it match.

budgets:
  acme:                         # A root. Its tree shares nothing with another root's.
    currency: USD               # The currency and the zone cannot change once the root exists.
    zone: UTC                   # Hours, days, weeks and months begin by this IANA zone's clock.
    policy:
      # A call that reports no cost in time is charged the most that it could have cost. `automatic` corrects that
      # when the cost comes late, `manual` leaves it to an operator, and `none` never corrects a charge.
      corrections: automatic
      settlement_window: 15m    # How long a call has to report its cost.
    limits: $60000/month        # Per hour, day, week or month. With no period, a limit is for the budget's whole life.
    alert_at: [50%, 80%, 95%]   # Each puts an event on the ledger when spending reaches that share of a limit.
    protected:
      contingency: $2000        # Only attempts with this reason may use it. Also: validation, integration.

    budgets:
      # A limit is a ceiling, so children's limits may add up to more than their parent's.
      support:                  # Its path is acme/support. Agents open tasks below it: acme/support/ticket-81.
        limits:
          money: $25000/month
          concurrency: 200      # Attempts that may run at once.
        guarantee: $5000        # Set aside each month, so that no other team can spend it.
        per_task:               # Caps each task that an agent opens here, whatever the agent asks for.
          money: $25
          model_calls: 1000
        labels:                 # Copied to every charge below, for `earmark report --by team`.
          team: support

      research:
        limits:
          - $30000/month
          - $500/hour           # A runaway loop stops here, long before the month's money is gone.
        per_task: $100
        alert_at: [80%]
        labels:
          team: research

      coding:
        limits: $15000/month
        guarantee: $3000
        protected:
          validation: $500      # A part of the guarantee, kept for checking the work.
        labels:
          team: coding
