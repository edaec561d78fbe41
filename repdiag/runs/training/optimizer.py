"""AdamW, around torch's own function for a step.

torch's optimizer classes import its compiler, which costs every process seconds.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    """By default without weight decay, and as one fused kernel where the device has it.

    groups: lists of parameters, each with its peak learning rate.
    state: by a parameter's position in `parameters`, its number of steps and its two moments.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        fused: bool = True,
    ) -> None:
        self.groups = [(list(parameters), lr)]
        self.state: dict[int, dict[str, Tensor]] = {}
        self._betas, self._weight_decay = betas, weight_decay
        self._fused = fused and self.parameters[0].device.type in ("cpu", "cuda")

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for group, _ in self.groups for parameter in group]

    def state_of(self, position: int, parameter: Tensor) -> dict[str, Tensor]:
        """Zeros at first. Fused kernels walk raw memory, so a moment has the layout of its parameter."""
        if position not in self.state:
            step = torch.zeros((), dtype=torch.float32, device=parameter.device if self._fused else "cpu")
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self.state[position] = {"step": step, **moments}
        return self.state[position]

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Follow the gradients at this share of the peak learning rates."""
        first = 0
        for group, peak in self.groups:
            parameters, gradients, states = [], [], []
            for position, parameter in enumerate(group, first):
                if parameter.grad is not None:
                    parameters.append(parameter)
                    gradients.append(parameter.grad)
                    states.append(self.state_of(position, parameter))
            adamw(
                parameters,
                gradients,
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=self._fused,
                amsgrad=False,
                beta1=self._betas[0],
                beta2=self._betas[1],
                lr=peak * share,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
            first += len(group)
