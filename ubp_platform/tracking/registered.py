"""What the registry gets of a published version: its model, and the words on its page."""

import json
import warnings
from pathlib import Path

from ubp_platform.config.source import Source
from ubp_platform.evaluation.findings import Findings
from ubp_platform.sources.layouts import id_type
from ubp_platform.store.ledger import verdict_on
from ubp_platform.store.version import MANIFEST, Version

LOADER = Path(__file__).parents[1] / "serving/mlflow_model.py"
_USAGE = """Turns customers' events into their 512-dimension vectors. Load it where ubp-platform is installed.

```python
import mlflow

mlflow.set_tracking_uri({uri})
model = mlflow.pyfunc.load_model({model})
vectors = model.predict(events)
```

`events` is a pandas frame in the export's own columns, with each customer's whole history. The result has `client_id`
and `embedding`, as of today. For another date, add `params={{"as_of": "YYYY-MM-DD"}}`."""


def usage(uri: str, model: str) -> str:
    return _USAGE.format(uri=json.dumps(uri), model=json.dumps(f"models:/{model}"))


def page_of(version: Version) -> str:
    """Each publish with the model writes it anew."""
    means = Findings.read(version.model).vectors["means"]
    scores = "\n".join(f"| {name} | {mean['auroc']:.4f} |" for name, mean in means.items())
    published = f"It was last published in version {version.name}, as of {version.as_of}."
    source = Source.model_validate(version.manifest["settings"]["source"])
    if columns := sorted({name for table in source.events for name in table.columns().values()}):
        published = f"The columns that it reads are {', '.join(map(json.dumps, columns))}. {published}"
    return "\n\n".join([published, *verdict_on(version), f"| On the hold-out | Mean AUROC |\n|---|---|\n{scores}"])


def save_pyfunc(version: Version, folder: Path) -> None:
    """The model, with the code that loads it. No customer's vector goes along."""
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import Array, DataType

    source = Source.model_validate(version.manifest["settings"]["source"])
    client_id = ColSpec("long" if id_type(source) == "bigint" else "string", "client_id")
    signature = ModelSignature(
        outputs=Schema([client_id, ColSpec(Array(DataType.float), "embedding")]),
        params=ParamSchema([ParamSpec("as_of", "string", "")]),
    )
    with warnings.catch_warnings(action="ignore"):  # it asks for an example, which would be a customer's rows
        pyfunc.save_model(
            folder / "model",
            python_model=str(LOADER),
            artifacts={"model": str(version.model), "manifest": str(version.folder / MANIFEST)},
            signature=signature,
            pip_requirements=[],  # the project is installed from its source, so its name would find another package
        )
