# Written by `python -m dashboards` from alerts.py.
groups:
- name: earmark-reducer
  rules:
  - alert: EarmarkMetricsAbsent
    expr: absent(earmark_shard_serving)
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: No reducer reports any shard.
      description: Either no command is being answered, or Prometheus cannot see the workers that answer them.
      runbook_url: docs/runbook.md#earmarkmetricsabsent
  - alert: EarmarkShardUnserved
    expr: max by (job, shard) (earmark_shard_serving) == 0
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: A shard has no owner.
      description: Shard {{ $labels.shard }} is served by no worker, so its roots get no grants.
      runbook_url: docs/runbook.md#earmarkshardunserved
  - alert: EarmarkShardStalled
    expr: time() - max by (job, shard) (earmark_last_commit_timestamp_seconds) > 180
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: A shard has stopped committing.
      description: Shard {{ $labels.shard }} has committed nothing for over three minutes, though even an idle one
        commits each minute.
      runbook_url: docs/runbook.md#earmarkshardstalled
  - alert: EarmarkCommandsWaiting
    expr: max by (job, shard) (earmark_oldest_command_seconds) > 5
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Commands wait too long.
      description: Shard {{ $labels.shard }} keeps commands waiting for over five seconds. The SDK gives up after
        ten.
      runbook_url: docs/runbook.md#earmarkcommandswaiting
  - alert: EarmarkWorkerDown
    expr: up == 0 and on (job, instance) last_over_time(earmark_shards[1d])
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A worker is down.
      description: '{{ $labels.instance }} does not answer scrapes. The others carry its shards, with less to spare.'
      runbook_url: docs/runbook.md#earmarkworkerdown
  - alert: EarmarkGrantsSlow
    expr: histogram_quantile(0.99, sum by (job, le) (rate(earmark_grant_seconds_bucket[5m]))) > 1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Grants are slow.
      description: More than one command in a hundred waits over a second for its decision.
      runbook_url: docs/runbook.md#earmarkgrantsslow
  - alert: EarmarkTimersLate
    expr: max by (job, shard) (earmark_timer_delay_seconds) > 60
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Timeouts and settlements are overdue.
      description: Shard {{ $labels.shard }} is over a minute behind on its deadlines, so holds are not being freed.
      runbook_url: docs/runbook.md#earmarktimerslate
  - alert: EarmarkShardsFlapping
    expr: sum by (job) (increase(earmark_takeover_seconds_count[15m])) > 5 * max by (job) (earmark_shards)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Shards keep changing hands.
      description: There have been over five takeovers for each shard in 15 minutes. Each one pauses its roots.
      runbook_url: docs/runbook.md#earmarkshardsflapping
  - alert: EarmarkClockSkew
    expr: max by (job, instance) (abs(earmark_clock_skew_seconds)) > 5
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A broker's clock and a worker's disagree.
      description: '{{ $labels.instance }} is over five seconds from a broker. Deadlines and periods go by the brokers.'
      runbook_url: docs/runbook.md#earmarkclockskew
  - alert: EarmarkRecordsRejected
    expr: sum by (job, cause) (rate(earmark_rejected_records_total[15m])) > 0
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: A sender writes records that the ledger cannot take.
      description: '{{ $labels.cause }} records were rejected in the last 15 minutes. Cost reports may be among
        them.'
      runbook_url: docs/runbook.md#earmarkrecordsrejected
  - alert: EarmarkBudgetsCapped
    expr: max by (job, shard) (earmark_budgets_capped) == 1
    for: 30m
    labels:
      severity: info
    annotations:
      summary: Some budgets are not monitored.
      description: Shard {{ $labels.shard }} has more managed budgets than it exports, so no budget alert covers
        the deepest.
      runbook_url: docs/runbook.md#earmarkbudgetscapped
- name: earmark-money
  rules:
  - alert: EarmarkBudgetNearlySpent
    expr: max by (job, shard, root, budget, resource, unit, period) (last_over_time(earmark_budget_spent[5m]) and
      on (job, shard, instance) topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m])))
      / (max by (job, shard, root, budget, resource, unit, period) (last_over_time(earmark_budget_limit[5m]) and
      on (job, shard, instance) topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m])))
      > 0) > 0.9
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A budget is nearly spent.
      description: The {{ $labels.period }} limit on {{ $labels.resource }} of {{ $labels.budget }} is over 90%
        spent.
      runbook_url: docs/runbook.md#earmarkbudgetnearlyspent
  - alert: EarmarkBudgetRunningOut
    expr: ((clamp_min(max by (job, shard, root, budget, resource, unit, period) (last_over_time(earmark_budget_limit[5m])
      and on (job, shard, instance) topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m])))
      - max by (job, shard, root, budget, resource, unit, period) (last_over_time(earmark_budget_spent[5m]) and
      on (job, shard, instance) topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m]))),
      0) / on (job, shard, root, budget, resource, unit) group_left () (((max by (job, shard, root, budget, resource,
      unit) (last_over_time(earmark_budget_balance{status="actual"}[5m]) and on (job, shard, instance) topk by (job,
      shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m]))) - max by (job, shard, root, budget, resource,
      unit) (last_over_time(earmark_budget_balance{status="actual"}[5m] offset 15m) and on (job, shard, instance)
      topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m] offset 15m)))) / on (job, shard)
      group_left () ((max by (job, shard) (last_over_time(earmark_snapshot_timestamp_seconds[5m]) and on (job, shard,
      instance) topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m]))) - max by (job, shard)
      (last_over_time(earmark_snapshot_timestamp_seconds[5m] offset 15m) and on (job, shard, instance) topk by (job,
      shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m] offset 15m)))) > 0)) > 0)) < (max by (job,
      shard, root, budget, resource, unit, period) (last_over_time(earmark_budget_reset_timestamp_seconds[5m]) and
      on (job, shard, instance) topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m])))
      - time())) < 4 * 3600
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A budget is running out.
      description: The {{ $labels.period }} limit on {{ $labels.resource }} of {{ $labels.budget }} will be spent
        within four hours, at the rate of the last 15 minutes.
      runbook_url: docs/runbook.md#earmarkbudgetrunningout
  - alert: EarmarkBudgetRefusing
    expr: sum by (job, root, budget) (rate(earmark_budget_refusals_total[5m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Work keeps being refused.
      description: Attempts at or below {{ $labels.budget }} have been refused for 15 minutes.
      runbook_url: docs/runbook.md#earmarkbudgetrefusing
  - alert: EarmarkConservativeSettlements
    expr: sum by (job) (rate(earmark_events_total{type="ATTEMPT_COST_SETTLED_CONSERVATIVELY"}[15m])) / (sum by (job)
      (rate(earmark_events_total{type=~"ATTEMPT_COST_SETTLED|ATTEMPT_COST_SETTLED_CONSERVATIVELY"}[15m])) > 0) >
      0.05
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Costs are not being reported.
      description: Over 5% of attempts are charged their whole commitment, because no cost came in time.
      runbook_url: docs/runbook.md#earmarkconservativesettlements
  - alert: EarmarkExecutorsSuspended
    expr: max by (job, shard, root) (last_over_time(earmark_suspended_executors[5m]) and on (job, shard, instance)
      topk by (job, shard) (1, last_over_time(earmark_ledger_timestamp_seconds[5m]))) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An executor is suspended for an overrun.
      description: An executor under {{ $labels.root }} cost more than it committed, and is refused until it is
        reinstated.
      runbook_url: docs/runbook.md#earmarkexecutorssuspended
