"""The code that MLflow keeps with a registered model, and runs to load it. It holds no pickle."""

from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from ubp_platform.errors import UbpError
from ubp_platform.serving.frames import FrameEmbedder


class RegisteredModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.embedder = FrameEmbedder.load(Path(context.artifacts["model"]), Path(context.artifacts["manifest"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        written = (params or {}).get("as_of")
        try:
            as_of = date.fromisoformat(written) if written else None
        except ValueError:
            raise UbpError(f"as_of must be a date such as 2024-03-31, and not {written!r}.") from None
        return self.embedder.embed(pl.from_pandas(model_input), as_of).to_pandas()


set_model(RegisteredModel())
