"""The training loop's hooks."""

from typing import Any

import lightning
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Batch

from ..inference._metrics import scores
from ..models import Prediction
from ._muon import Muon


class Classifier(lightning.LightningModule):
    def __init__(self, model: torch.nn.Module, lr: float, steps: int) -> None:
        super().__init__()
        self.model, self.lr, self.steps = model, lr, steps
        self.outputs: list[tuple[Tensor, Tensor, Tensor]] = []

    def training_step(self, batch: Batch, index: int) -> Tensor:
        loss = F.cross_entropy(self.model(batch).logits, batch.y, label_smoothing=0.1)
        if not loss.isfinite():
            raise ValueError(f"The loss is {loss.item()} at step {self.global_step}. Lower the learning rate.")
        self.log("loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=batch.num_graphs)
        return loss

    def validation_step(self, batch: Batch, index: int) -> None:
        self.outputs.append((*self.model(batch), batch.y))

    def on_validation_epoch_end(self) -> None:
        logits, descriptors, labels = (torch.cat(column) for column in zip(*self.outputs, strict=True))
        self.outputs.clear()
        self.log_dict(
            {f"val_{key}": value for key, value in scores(Prediction(logits, descriptors), labels).items()},
            prog_bar=True,
        )

    def configure_optimizers(self) -> Any:
        optimizer = Muon(self.model, self.lr)
        # A short warm-up, a plateau, then a straight line to zero. So the last weights are the ones to keep.
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (0.05 * self.steps), 1, (1 - step / self.steps) / 0.7)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
