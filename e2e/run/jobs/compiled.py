"""A job under torch.compile and TorchScript. It prints what was compiled."""

import stand_in_cuda  # noqa: F401
import torch
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, TensorDataset

graphs = []


def backend(graph, _):
    graphs.append(len(graph.graph.nodes))
    return graph.forward


model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(TensorDataset(torch.ones(16, 4)), 4)
step = torch.compile(optimizer.step, backend=backend)


@torch.compile(backend=backend, fullgraph=True)
def loss(x):
    y = torch.empty_like(x).copy_(torch.Tensor.to(x, "cpu"))
    return model(y.to(torch.float32)).sum()


class Tagged(torch.Tensor): ...


@torch.compile(backend=backend, fullgraph=True)
def widen(x):
    return x.to(torch.float64) + 1


@torch.jit.script
def scripted(x):
    return x.to(torch.float64).sum()


for _ in range(3):
    for (x,) in loader:
        loss(x).backward()
        step()
        scripted(x)
        widen(x.as_subclass(Tagged))
        with torch.device("cpu"):  # a function mode, which is handed Tensor.to itself
            widen(x)
print(graphs, sum(counters["graph_break"].values()))
