"""The command that recommends in a conversation."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ubp_platform
from ubp_platform.cli.common import AsJson, Project, in_project, print_table, say
from ubp_platform.cli.results import print_rows
from ubp_platform.cli.terminal import progress_bars

if TYPE_CHECKING:
    from ubp_platform.api.conversations import Answer

app = typer.Typer()


@app.command()
@in_project
def converse(
    project: Project,
    turns: Annotated[
        list[str] | None,
        typer.Argument(help="The dialogue so far. A turn is the customer's unless it begins 'agent:'."),
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Earlier turns: a table with the columns speaker and text.")] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="How many products.")] = 10,
    reply_model: Annotated[
        str | None, typer.Option(help="A Hugging Face model that describes the product.", show_default="a template")
    ] = None,
    evaluate: Annotated[bool, typer.Option("--evaluate", help="Score it over five folds. That takes minutes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rank the products for a dialogue, tell the customer's emotions, and draft a reply."""
    from ubp_platform.sources.layouts import is_simulated
    from ubp_platform.sources.lists import read_dialogue

    assistant = ubp_platform.open_assistant(project.workspace, project.config, reply_model)
    if evaluate:
        with progress_bars():
            scores = assistant.evaluate()
        say(json.dumps(scores, indent=1)) if as_json else _print_scores(scores)
        if is_simulated(project.settings().source.challenge):
            say("These figures are from a simulated log.", err=as_json)
        return
    answer = assistant.converse([*(read_dialogue(file) if file else []), *(turns or [])], k)
    if as_json:
        tables = {"products": answer.products.to_dicts(), "emotions": answer.emotions.to_dicts()}
        say(json.dumps(vars(answer) | tables, indent=1, ensure_ascii=False))
    else:
        _print_answer(answer)


def _print_answer(answer: "Answer") -> None:
    say(f"{answer.reply}\n")
    print_rows(answer.products)
    say(f"\nProducts found in the dialogue: {', '.join(answer.mentioned) or 'none'}.")
    for turn, labels in answer.emotions.select("turn", "labels").rows():
        say(f"Emotions in turn {turn} (model-labelled): {', '.join(labels) or 'none'}.")


def _print_scores(scores: dict[str, dict[str, Any]]) -> None:
    from ubp_platform.evaluation.conversations import verdict

    columns = ["recall_at_1", "recall_at_10", "recall_at_50", "liked_recall_at_10", "auc"]
    print_table(["method", *columns], [(method, *map(found.get, columns)) for method, found in scores.items()])
    say(verdict(scores))
