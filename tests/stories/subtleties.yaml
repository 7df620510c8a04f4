# Rules that only show when two features meet.

unused capacity goes back last draw first, so free capacity first:
  - create_budget: {node_id: R, limits: {MONEY: 100}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 20}}
  - reserve: {reservation_id: V, node_id: R, amounts: {MONEY: 10}}
  - commit_attempt: {attempt_id: A, node_id: a, reservation_id: V, amounts: {MONEY: 50}}
  - {observe: {attempt_id: A, actual: {MONEY: 25}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {query: {node_id: a}, gets: {balances: {MONEY: {reserved: 0}}}}
  - {query: {node_id: R}, gets: {balances: {MONEY: {reserved: 5, available: 70}}}}

at one budget the reservation is drawn first, then the protected reserve, then the delegation:
  - create_budget: {node_id: R, reserve: {MONEY: 30}, protected: {VALIDATION: {MONEY: 10}}}
  - reserve: {reservation_id: V, node_id: R, amounts: {MONEY: 10}}
  - commit_attempt: {attempt_id: A, node_id: R, reservation_id: V, reason: VALIDATION, amounts: {MONEY: 14}}
  - {query: {node_id: R}, gets: {balances: {MONEY: {reserved: 10, protected: 6, committed: 14}}}}

a return passes through a source that has ended:
  - create_budget: {node_id: R, limits: {MONEY: 100}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 20}}
  - reserve: {reservation_id: V, node_id: a, amounts: {MONEY: 30}}
  - commit_attempt: {attempt_id: A, node_id: a, reservation_id: V, amounts: {MONEY: 25}}
  - release: {reservation_id: V}
  - {query: {node_id: a}, gets: {balances: {MONEY: {reserved: 0}}}}
  - {observe: {attempt_id: A, actual: {MONEY: 12}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {query: {node_id: a}, gets: {balances: {MONEY: {reserved: 8, reclaimed: 18, available: 88}}}}

drawing on a parent's delegation still has to fit the child's limit:
  - create_budget: {node_id: R, limits: {MONEY: 50}, reserve: {MONEY: 50}}
  - create_budget: {node_id: a, parent_id: R, limits: {MONEY: 10}}
  - {query: {node_id: a}, gets: {balances: {MONEY: {available: 10}}}}
  - {commit_attempt: {attempt_id: A, node_id: a, amounts: {MONEY: 11}}, gets: {code: LIMIT_EXCEEDED, node_id: a}}

a soft reservation inside another team's delegation would not help, and is spared:
  - create_budget: {node_id: R, limits: {MONEY: 100}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 50}}
  - reserve: {reservation_id: old, node_id: R, kind: SOFT, amounts: {MONEY: 40}}
  - reserve: {reservation_id: inside, node_id: a, kind: SOFT, amounts: {MONEY: 50}}
  - reserve: {reservation_id: other, node_id: R, kind: SOFT, amounts: {TOOL_CALLS: 50}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 20}}
    emits: [{type: RESERVATION_PREEMPTED, reservation_id: old}]
  - commit_attempt: {attempt_id: B, node_id: a, amounts: {MONEY: 31}}
    emits: [{type: RESERVATION_PREEMPTED, reservation_id: inside}]

an attempt never pre-empts the soft reservation it names:
  - create_budget: {node_id: R, limits: {MONEY: 10, TOOL_CALLS: 10}}
  - reserve: {reservation_id: old, node_id: R, kind: SOFT, amounts: {MONEY: 5}}
  - reserve: {reservation_id: V, node_id: R, kind: SOFT, amounts: {MONEY: 5, TOOL_CALLS: 3}}
  - commit_attempt: {attempt_id: A, node_id: R, reservation_id: V, amounts: {MONEY: 8}}
    emits: [{type: RESERVATION_PREEMPTED, reservation_id: old}]
  - {query: {node_id: R}, gets: {balances: {TOOL_CALLS: {reserved: 3}}}}

delegations and protected reserves pre-empt too:
  - create_budget: {node_id: R, limits: {MONEY: 10}}
  - reserve: {reservation_id: V, node_id: R, kind: SOFT, amounts: {MONEY: 5}}
  - reserve: {reservation_id: W, node_id: R, kind: SOFT, amounts: {MONEY: 5}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 4}}
    emits: [{type: RESERVATION_PREEMPTED, reservation_id: W}]
  - update_budget: {node_id: R, authority: R, protected: {CONTINGENCY: {MONEY: 2}}}
    emits: [{type: RESERVATION_PREEMPTED, reservation_id: V}]

a delegation's size counts what it has lent and spent:
  - create_budget: {node_id: R, reserve: {MONEY: 50}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 20}}
  - {observe: {attempt_id: A, actual: {MONEY: 20}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - commit_attempt: {attempt_id: B, node_id: R, amounts: {MONEY: 10}}
  - {update_budget: {node_id: R, authority: R, reserve: {MONEY: 29}}, gets: {code: LIMIT_EXCEEDED}}
  - update_budget: {node_id: R, authority: R, reserve: {MONEY: 35}}
  - {query: {node_id: R}, gets: {balances: {MONEY: {reserved: 5}}}}

what was spent through a subdelegation is drawn again, parents first:
  - create_budget: {node_id: R, period_limits: {HOUR: {MONEY: 100}}}
  - create_budget: {node_id: a, parent_id: R, period_limits: {HOUR: {MONEY: 60}}, reserve: {MONEY: 60}}
  - create_budget: {node_id: b, parent_id: a, period_limits: {HOUR: {MONEY: 40}}, reserve: {MONEY: 40}}
  - commit_attempt: {attempt_id: A, node_id: b, amounts: {MONEY: 30}}
  - {observe: {attempt_id: A, actual: {MONEY: 30}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {t: 3600, query: {node_id: b}, gets: {balances: {MONEY: {reserved: 40}}}}
  - {query: {node_id: R}, gets: {balances: {MONEY: {reserved: 60, available: 40}}}}

only the longest limited period draws a delegation again, and only as far as it fits:
  - create_budget: {node_id: R, limits: {MONEY: 50}, period_limits: {HOUR: {MONEY: 40}, DAY: {MONEY: 45}}, reserve: {MONEY: 40}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 30}}
  - {observe: {attempt_id: A, actual: {MONEY: 30}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {t: 3600, query: {node_id: R}, gets: {balances: {MONEY: {reserved: 10}}}}
  - {t: 43200, query: {node_id: R}, gets: {balances: {MONEY: {reserved: 20}}}}

a period limit counts what was booked before it was set, and holds carry across a boundary:
  - create_budget: {node_id: R}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 30}}
  - {observe: {attempt_id: A, actual: {MONEY: 30}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {update_budget: {node_id: R, authority: R, period_limits: {HOUR: {MONEY: 29}}}, gets: {code: LIMIT_EXCEEDED}}
  - update_budget: {node_id: R, authority: R, period_limits: {HOUR: {MONEY: 50}}}
  - {t: 3500, commit_attempt: {attempt_id: B, node_id: R, amounts: {MONEY: 20}}}
  - {t: 3600, query: {node_id: R}, gets: {balances: {MONEY: {available: 30, periods: {HOUR: {actual: 0}}}}}}
  - {observe: {attempt_id: B, actual: {MONEY: 15}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {query: {node_id: R}, gets: {balances: {MONEY: {periods: {HOUR: {actual: 15}}}}}}

the day the clocks go back has 25 hours:
  - t: 2027-11-07T04:00:00Z
    create_budget: {node_id: R, zone: America/New_York, period_limits: {DAY: {MONEY: 10}}, policy: {corrections: MANUAL}}
  - adjust: {node_id: R, amounts: {MONEY: 10}, authority: R, note: opening balance}
  - {t: 2027-11-08T04:59:59Z, query: {node_id: R}, gets: {balances: {MONEY: {available: 0}}}}
  - {t: 2027-11-08T05:00:00Z, query: {node_id: R}, gets: {balances: {MONEY: {available: 10}}}}

a correction goes back to the delegation, but to free capacity once a limited period has begun:
  - create_budget: {node_id: R, period_limits: {HOUR: {MONEY: 100}}, policy: {corrections: MANUAL}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 50}}
  - commit_attempt: {attempt_id: A, node_id: a, amounts: {MONEY: 40}}
  - {correct_cost: {attempt_id: A, actual: {MONEY: 1}, authority: R}, gets: {code: ATTEMPT_NOT_SETTLED}}
  - {observe: {attempt_id: A, actual: {MONEY: 40}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - correct_cost: {attempt_id: A, actual: {MONEY: 30}, authority: R}
    emits: [{type: ATTEMPT_COST_CORRECTED, actual: {MONEY: -10}}]
  - {query: {node_id: a}, gets: {balances: {MONEY: {reserved: 20}}}}
  - t: 3600
    correct_cost: {attempt_id: A, actual: {MONEY: 45}, authority: R}
    emits: [{type: ATTEMPT_COST_CORRECTED, actual: {MONEY: 15}}]
  - {query: {node_id: R}, gets: {balances: {MONEY: {reserved: 20, actual: 45, periods: {HOUR: {actual: 0}}}}}}

a late overrun suspends its executor though it is not booked:
  - create_budget: {node_id: R, limits: {MONEY: 100}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 10}}
  - t: 1800
    observe: {attempt_id: A, actual: {MONEY: 11}}
    gets: {code: OBSERVATION_LATE}
    emits: [{type: ATTEMPT_COST_SETTLED_CONSERVATIVELY}, {type: ATTEMPT_COST_OVERRUN}]
  - {commit_attempt: {attempt_id: B, node_id: R}, gets: {code: EXECUTOR_INELIGIBLE}}
  - {query: {node_id: R}, gets: {balances: {MONEY: {actual: 10}}}}

an operator's correction is not undone by a late observation:
  - create_budget: {node_id: R, policy: {corrections: AUTOMATIC}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 10}}
  - t: 1800
    correct_cost: {attempt_id: A, actual: {MONEY: 4}, authority: R}
    emits: [{type: ATTEMPT_COST_SETTLED_CONSERVATIVELY}, {type: ATTEMPT_COST_CORRECTED}]
  - {observe: {attempt_id: A, actual: {MONEY: 7}}, gets: {code: OBSERVATION_LATE}}

an operator's command is applied once, however long after it is resent:
  - create_budget: {node_id: R, policy: {corrections: MANUAL}}
  - adjust: {id: once, node_id: R, amounts: {MONEY: 5}, authority: R, note: invoice}
  - t: 40000000
    adjust: {id: once, node_id: R, amounts: {MONEY: 5}, authority: R, note: invoice}
    gets: {duplicate: true}
  - {adjust: {id: once, node_id: R, amounts: {MONEY: 6}, authority: R, note: invoice}, gets: {code: ID_CONFLICT}}
  - {query: {node_id: R}, gets: {balances: {MONEY: {actual: 5}}}}

a refused commit is forgotten after an hour:
  - create_budget: {node_id: R}
  - {commit_attempt: {attempt_id: A, node_id: a}, gets: {code: UNKNOWN_BUDGET}}
  - create_budget: {node_id: a, parent_id: R}
  - {t: 3599, commit_attempt: {attempt_id: A, node_id: a}, gets: {code: UNKNOWN_BUDGET, duplicate: true}}
  - {t: 3600, commit_attempt: {attempt_id: A, node_id: a}, gets: {duplicate: false}}

an early observation with the wrong token does not keep out the right one:
  - create_budget: {node_id: R}
  - {observe: {attempt_id: A, attempt_token: wrong-token-0123456789, actual: {MONEY: 0}}, gets: {code: OBSERVATION_EARLY}}
  - {observe: {attempt_id: A, actual: {MONEY: 3}}, gets: {code: OBSERVATION_EARLY}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 10}}
    emits: [{type: OBSERVATION_RETAINED}, {type: ATTEMPT_COST_SETTLED, actual: {MONEY: 3}}]

an early observation waits one settlement window and no longer:
  - create_budget: {node_id: R}
  - {observe: {attempt_id: A, actual: {MONEY: 3}}, gets: {code: OBSERVATION_EARLY}}
  - {t: 900, commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 10}}, gets: {accounting: OPEN}}

a share that does not fit holds nothing, and ties go to the smaller id:
  - create_budget: {node_id: R}
  - create_budget: {node_id: a, parent_id: R, limits: {MONEY: 2}}
  - create_budget: {node_id: b, parent_id: R}
  - commit_attempt: {attempt_id: A, node_id: R, shares: {b: 1, a: 1}, amounts: {MONEY: 5}}
    gets: {code: LIMIT_EXCEEDED, node_id: a}
  - commit_attempt: {attempt_id: B, node_id: R, shares: {b: 1, a: 1}, amounts: {MONEY: 3}}
  - {query: {node_id: b}, gets: {balances: {MONEY: {committed: 1}, CONCURRENCY: {committed: 0}}}}

an idle task gives up its delegation, and later closes:
  - create_budget: {node_id: R, reserve: {TOOL_CALLS: 1}, policy: {idle_ms: 100000, retention_ms: 500000}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 50}, protected: {VALIDATION: {MONEY: 5}}, topic: attempts}
  - {t: 50, create_budget: {node_id: b, parent_id: a, topic: attempts}}
  - {t: 149, query: {node_id: a}, gets: {balances: {MONEY: {reserved: 45, protected: 5}}}}
  - {t: 150, query: {node_id: R}, gets: {balances: {MONEY: {reserved: 0, protected: 0}, TOOL_CALLS: {reserved: 1}}}}
  - {t: 550, commit_attempt: {attempt_id: A, node_id: a}, gets: {code: BUDGET_CLOSED}}

a deadline that is moved out lets running work go on:
  - create_budget: {node_id: R, deadline: 100}
  - commit_attempt: {attempt_id: A, node_id: R, timeout_ms: 300000}
  - update_budget: {node_id: R, authority: R, deadline: 1000}
  - {t: 400, query: {node_id: R}, emits: [{type: ATTEMPT_COST_PROVISIONALLY_SETTLED, at: 300}]}

an adjustment is no hold, and leaves a delegation alone:
  - create_budget: {node_id: R, limits: {MONEY: 100}, policy: {corrections: MANUAL}}
  - create_budget: {node_id: a, parent_id: R, reserve: {MONEY: 50}}
  - adjust: {node_id: a, amounts: {MONEY: 30}, authority: R, note: opening balance}
  - {query: {node_id: R}, gets: {balances: {MONEY: {actual: 30, reserved: 50, available: 20}}}}

a fault of form comes before an unknown root, and an unknown resource before a used id:
  - {commit_attempt: {attempt_id: A, node_id: R, amounts: {RETRIES: 1}}, gets: {code: INVALID}}
  - {observe: {attempt_id: A, actual: {RISK: 1}}, gets: {code: INVALID}}
  - create_budget: {node_id: R}
  - update_budget: {id: once, node_id: R, authority: R, limits: {MONEY: 5}}
  - {update_budget: {id: once, node_id: R, authority: R, limits: {MONIES: 5}}, gets: {code: UNKNOWN_RESOURCE}}
  - {adjust: {id: once, node_id: R, authority: R, amounts: {RISK: 5}, note: why}, gets: {code: INVALID}}

a commit refused for its topic is remembered like any other:
  - create_budget: {node_id: R}
  - {commit_attempt: {attempt_id: A, node_id: R, topic: budgets}, gets: {code: NOT_AUTHORISED}}
  - {commit_attempt: {attempt_id: A, node_id: R}, gets: {code: NOT_AUTHORISED, duplicate: true}}

a threshold fires once for a limit, and again for a higher one:
  - create_budget: {node_id: R, limits: {MONEY: 100}, alert_at: [50], policy: {corrections: MANUAL}}
  - adjust: {node_id: R, amounts: {MONEY: 50}, authority: R, note: up}
    emits: [{type: BUDGET_THRESHOLD_CROSSED, percent: 50}]
  - adjust: {node_id: R, amounts: {MONEY: -10}, authority: R, note: down}
  - update_budget: {node_id: R, authority: R, labels: {team: red}, limits: {MONEY: 100}}
  - adjust: {node_id: R, amounts: {MONEY: 10}, authority: R, note: up again}
  - update_budget: {node_id: R, authority: R, limits: {MONEY: 200}}
  - adjust: {node_id: R, amounts: {MONEY: 50}, authority: R, note: further}
    emits: [{type: BUDGET_THRESHOLD_CROSSED, percent: 50}]

a reallocation leaves no limit below what is used, not even the receiver's:
  - create_budget: {node_id: R, policy: {corrections: MANUAL}}
  - create_budget: {node_id: a, parent_id: R, limits: {MONEY: 50}}
  - create_budget: {node_id: b, parent_id: R, limits: {MONEY: 10}}
  - adjust: {node_id: b, amounts: {MONEY: 15}, authority: R, note: invoice}
  - {reallocate: {from: a, to: b, amounts: {MONEY: 4}, authority: R}, gets: {code: LIMIT_EXCEEDED, node_id: b}}
  - reallocate: {from: a, to: b, amounts: {MONEY: 5}, authority: R}

a correction cannot swell a delegation that was drawn again, though its period limit has gone:
  - create_budget: {node_id: R, period_limits: {HOUR: {MONEY: 100}}, reserve: {MONEY: 50}, policy: {corrections: MANUAL}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 40}}
  - {observe: {attempt_id: A, actual: {MONEY: 40}}, emits: [{type: ATTEMPT_COST_SETTLED}]}
  - {t: 3600, update_budget: {node_id: R, authority: R, period_limits: {HOUR: {MONEY: null}}}}
  - {correct_cost: {attempt_id: A, actual: {MONEY: 0}, authority: R}, emits: [{type: ATTEMPT_COST_CORRECTED}]}
  - {query: {node_id: R}, gets: {balances: {MONEY: {reserved: 50, actual: 0}}}}

a budget with no time to live is refused:
  - create_budget: {node_id: R}
  - {create_budget: {node_id: a, parent_id: R, ttl_ms: 0}, gets: {code: DEADLINE_PASSED}}

a task is joined while it is open, and run again under a new id once it is closed:
  - create_budget: {node_id: R}
  - {open_task: {parent_id: R, path: job}, gets: {node_id: R/job, created: true}}
  - {open_task: {parent_id: R, path: job}, gets: {node_id: R/job, created: false}}
  - close_budget: {node_id: R/job, topic: attempts}
  - {open_task: {parent_id: R, path: job}, gets: {node_id: R/job//2, created: true}}

a refusal or a repeat about a granted attempt shows how it stands:
  - create_budget: {node_id: R, policy: {corrections: MANUAL}}
  - commit_attempt: {attempt_id: A, node_id: R, amounts: {MONEY: 10}}
  - correct_cost: {id: fix, attempt_id: A, actual: {MONEY: 4}, authority: R}
    gets: {code: ATTEMPT_NOT_SETTLED, execution: RUNNING, accounting: OPEN}
  - t: 1800
    correct_cost: {id: fix, attempt_id: A, actual: {MONEY: 4}, authority: R}
    emits: [{type: ATTEMPT_COST_SETTLED_CONSERVATIVELY}, {type: ATTEMPT_COST_CORRECTED}]
  - correct_cost: {id: fix, attempt_id: A, actual: {MONEY: 4}, authority: R}
    gets: {duplicate: true, execution: TIMED_OUT, accounting: FINALLY_SETTLED}
