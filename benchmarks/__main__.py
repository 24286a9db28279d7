"""Measure, and print the figures. Results are also kept in the work folder, as JSON."""

import argparse
import json
from pathlib import Path

from benchmarks import (
    app,
    campaigns,
    conversations,
    extra_blocks,
    few_labels,
    forecast,
    forest,
    gpu,
    measures,
    next_basket,
    next_product,
    own_tasks,
    quality,
    questions,
    scale,
    stability,
    training_speed,
    whole_days,
)
from benchmarks.logs import NEED_DATA, PREPARED, prepare
from ubp_platform.files import write_json

REAL = ["complete_journey", "online_retail"]
PLAN = {
    measures.speed: ["complete_journey"],
    measures.validation: ["online_retail"],
    quality.vectors: [*REAL, *PREPARED, "simulated"],
    quality.predictions: [*REAL, *PREPARED],
    few_labels.households: ["complete_journey"],
    next_basket.next_basket: ["nbr_tafeng"],
    stability.retrain: REAL,
    stability.weekly_retrains: ["online_retail", "cdnow"],
    whole_days.whole_days: [*REAL, "cdnow", "amazon_beauty"],
    forest.forest: REAL,
    measures.recommendations: REAL,
    questions.questions: [*REAL, "cdnow"],
    own_tasks.own_tasks: list(own_tasks.TASKS),
    forecast.forecast: list(forecast.ORIGINS),
    forecast.levels: ["online_retail_two_years"],
    campaigns.campaign_intervals: ["online_retail_two_years"],
    campaigns.targeting: ["ta_feng"],
    campaigns.false_targeting: ["ta_feng"],
    campaigns.hillstrom: ["hillstrom"],
    measures.ablations: ["simulated"],  # the real logs have no clients but the relevant ones
    measures.audience: ["generated"],
    app.app: ["online_retail_two_years", "million"],
    scale.features: ["generated"],
    scale.whole_run: ["generated"],
    scale.linked_ids: ["generated"],
    scale.large_questions: ["generated"],
    scale.large_shop: ["million"],
    training_speed.training_speed: ["generated", "complete_journey"],
    gpu.gpu: ["online_retail"],
    extra_blocks.budgets: REAL,
    extra_blocks.pisa: REAL,
    extra_blocks.pisa_ablations: ["online_retail"],
    extra_blocks.buhs: ["online_retail", "amazon_beauty"],
    extra_blocks.jepa4rec: ["online_retail"],
    next_product.leave_one_out: list(next_product.SETTINGS),
    extra_blocks.velf: REAL,
    extra_blocks.predictor_gains: REAL,
    extra_blocks.stack_gains: REAL,
    conversations.emotions: ["redial"],
    conversations.ecr_mentions: ["redial"],
    conversations.ecr_cost: ["redial"],
    conversations.ecr: ["redial"],
    conversations.ecr_block: ["simulated_chats"],
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=[measure.__name__ for measure in PLAN])
parser.add_argument("--logs", nargs="+", choices=sorted({name for names in PLAN.values() for name in names}))
parser.add_argument("--data", type=Path, help="a folder of logs, each as NAME.parquet")
parser.add_argument("--work", type=Path, default=Path(__file__).with_name("work"))
options = parser.parse_args()

for measure, names in PLAN.items():
    for name in names:
        if measure.__name__ in (options.only or [measure.__name__]) and name in (options.logs or names):
            if name in NEED_DATA and not options.data:
                print(f"{measure.__name__}, {name}: skipped, since it is read from the folder that --data names")
                continue
            figures = measure(prepare(name, options.work.resolve(), options.data))
            write_json(options.work / f"{measure.__name__}.{name}.json", figures)
            print(f"{measure.__name__}, {name}:", json.dumps(figures, indent=1), flush=True)
