"""A Pydantic AI agent that cannot overspend on a ticket, however its sub-agents, retries and races turn out."""

import asyncio
import sys
from dataclasses import dataclass, field

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import earmark

budgets = earmark.connect(service="triage")  # The ledger at EARMARK_URL.

# Each HTTP try is committed before it is sent, so the clients' own retries are under budget too.
anthropic = AnthropicProvider(anthropic_client=budgets.guard(AsyncAnthropic(max_retries=3)))
openai = OpenAIProvider(openai_client=budgets.guard(AsyncOpenAI(max_retries=3)))
sonnet = AnthropicModel("claude-sonnet-5-5", provider=anthropic)
haiku = AnthropicModel("claude-haiku-4-5", provider=anthropic)
mini = OpenAIChatModel("gpt-4o-mini", provider=openai)


@dataclass
class Ticket:
    task: earmark.Task
    notes: list[str] = field(default_factory=list)


# A call commits its whole output cap. With none, Pydantic AI asks for Claude's maximum, which no ticket can afford.
lead = Agent(
    sonnet,
    deps_type=Ticket,
    instructions="Research each part of the customer's question, then say what to tell them.",
    model_settings={"max_tokens": 1000},
)
researcher = Agent(haiku, instructions="Give the facts on this topic.", model_settings={"max_tokens": 500})
writer = Agent(instructions="Answer the customer from these notes.", model_settings={"max_tokens": 500})


@lead.tool
async def research(context: RunContext[Ticket], topic: str) -> str:
    """Ask a sub-agent about one topic."""
    try:
        # Sub-agents that run at once share this limit, and spend from the ticket's as well.
        async with context.deps.task.child("research", limit="$0.10"):
            result = await researcher.run(topic)
    except earmark.OverBudget:
        return "There is no budget for more research."
    context.deps.notes.append(result.output)
    return result.output


async def race(prompt: str) -> str:
    """The first good answer of two. The loser's cost is unknown, so it is charged its whole commitment."""
    branches = [asyncio.create_task(writer.run(prompt, model=model)) for model in (haiku, mini)]
    failures = []
    try:
        for branch in asyncio.as_completed(branches):
            try:
                return (await branch).output
            except Exception as failure:
                failures.append(failure)
        raise ExceptionGroup("No model answered.", failures)
    finally:
        for loser in branches:
            loser.cancel()
        await asyncio.wait(branches)


async def main(path: str, question: str) -> None:
    async with budgets.task(path, limit={"money": "$0.50", "retries": 5}, keep="$0.02") as task:
        ticket = Ticket(task)
        try:
            result = await lead.run(question, deps=ticket)
            ticket.notes.append(result.output)
        except earmark.OverBudget as refusal:
            print(f"Research stopped early. {refusal}", file=sys.stderr)

        # Only this may spend what `keep` protected, so the customer gets an answer.
        async with task.wrapping_up(), task.action("answer"):
            print(await race("\n".join([question, *ticket.notes])))
        balance = await task.balance.aio()
        print(f"Spent ${balance.actual}, and ${balance.committed} is still held.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Give a task's path and a question.")
    with budgets:
        asyncio.run(main(*sys.argv[1:]))
