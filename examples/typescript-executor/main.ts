// Scans five pages under a budget, or as many as it can pay for.

import { setTimeout as sleep } from "node:timers/promises";
import { type Amounts, attempt, Refused } from "./attempt.js";
import { connect } from "./ledger.js";

const CENT = 10_000_000;
const budget = process.argv[2] ?? "acme";

/** Stands for a paid service. A committed resource that is left out of the cost is charged in full. */
async function scan(page: number): Promise<Amounts> {
  await sleep(100);
  console.log(`Scanned page ${page}.`);
  return { MONEY: 2 * CENT };
}

const ledger = await connect(budget.split("/")[0]);
const terms = {
  node_id: budget,
  executor_id: "scanner/ocr",
  action_id: "scan",
  amounts: { MONEY: 5 * CENT, TOOL_CALLS: 1 },
  timeout_ms: 60_000,
};
try {
  for (let page = 1; page <= 5; page++) await attempt(ledger, terms, () => scan(page));
} catch (error) {
  if (!(error instanceof Refused)) throw error;
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await ledger.close();
}
