// Commits before the work, renews while it runs, and settles after.

import { createHash } from "node:crypto";
import { type Ledger, randomId } from "./ledger.js";

/** Whole numbers by resource. MONEY is in billionths, which a `number` holds exactly up to nine million dollars. */
export type Amounts = Record<string, number>;

export interface Terms {
  node_id: string;
  executor_id: string;
  action_id: string;
  /** The most that the work can cost, of resources that are consumed. */
  amounts: Amounts;
  /** How long the attempt outlives this process. */
  timeout_ms: number;
}

export class Refused extends Error {}

/** Runs `work` only if the ledger grants the terms, and charges the cost that it returns. */
export async function attempt(ledger: Ledger, terms: Terms, work: () => Promise<Amounts>): Promise<void> {
  const mine = { attempt_id: randomId(), attempt_token: randomId() };
  const token_hash = createHash("sha256").update(mine.attempt_token).digest("hex");
  const finish = (outcome: string, cost?: Amounts) => ({
    type: "finish_attempt",
    ...mine,
    outcome,
    cost: cost && { actual: Object.entries(cost).map(([units, amount]) => ({ units, amount })) },
  });
  // The work will not run, but the request may yet be granted. Then it must charge nothing.
  const giveUp = async (error: unknown): Promise<never> => {
    await ledger.send(finish("CANCELLED", Object.fromEntries(Object.keys(terms.amounts).map((units) => [units, 0]))));
    throw error;
  };

  const commit = { type: "commit_attempt", attempt_id: mine.attempt_id, token_hash, ...terms };
  const grant = await ledger.ask(commit).catch(giveUp);
  if (grant.code !== "OK") throw new Refused(`${grant.code}: ${grant.message}`);
  if (grant.execution !== "RUNNING" || grant.token_hash !== token_hash) {
    await giveUp(new Refused("The attempt ended before it could start."));
  }

  const renewal = { type: "extend_attempt", ...mine, timeout_ms: terms.timeout_ms };
  const renewing = setInterval(() => ledger.send(renewal).catch(console.error), terms.timeout_ms / 4);
  let cost: Amounts;
  try {
    cost = await work();
  } catch (error) {
    // The cost is unknown, so none is given: the whole commitment is charged after the settlement window.
    await ledger.send(finish("FAILED"));
    throw error;
  } finally {
    clearInterval(renewing);
  }
  const { code, message } = await ledger.ask(finish("SUCCEEDED", cost));
  if (code !== "OK") throw new Error(`The cost of attempt ${mine.attempt_id} got ${code}: ${message}`);
}
