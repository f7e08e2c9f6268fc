"""Every kind of DataLoader and save in one job. It asserts that the probe changed nothing."""

import io
import pickle
import threading

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import gpufeed


class Inline(TensorDataset): ...


class Forked(TensorDataset): ...


class Spawned(TensorDataset): ...


class Served(TensorDataset): ...


class Validation(TensorDataset): ...


class Uneven(IterableDataset):
    def __iter__(self):
        count = 4 * (1 + 3 * torch.utils.data.get_worker_info().id)
        return ((torch.ones(4),) for _ in range(count))


def train(model, optimizer, loader):
    for i, (x,) in enumerate(loader):
        model(x).sum().backward()
        if i % 2:  # gradient accumulation
            optimizer.step()


def main():
    data = torch.ones(32, 4)
    model = torch.nn.LazyLinear(2).to("cpu")  # lazy parameters keep a table of Tensor's methods
    model(data)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loaders = [
        DataLoader(Inline(data), 4),
        DataLoader(Forked(data), 4, num_workers=2),
        DataLoader(
            Spawned(data),
            4,
            num_workers=1,
            multiprocessing_context="spawn",
            persistent_workers=True,
        ),
        DataLoader(Uneven(), 4, num_workers=2),
    ]
    validation = DataLoader(Validation(data), 16)
    for _ in range(2):
        for loader in loaders:
            train(model, optimizer, gpufeed.loader(loader))
        assert sum(len(x) for (x,) in validation) == 32
    served = DataLoader(Served(data), 4, num_workers=1, multiprocessing_context="forkserver")
    train(model, optimizer, served)
    train(model, optimizer, gpufeed.loader(((data,) for _ in range(6)), name="custom"))

    state = model.state_dict()
    torch.save(state, "a.pt")
    with open("b.pt", "wb") as f:
        torch.save(state, f)
    safetensors.torch.save_file(state, "c.safetensors")
    dcp.save(state, checkpoint_id="d")
    dcp.async_save(state, checkpoint_id="e").result()
    gpufeed.save(state, "g.pt")

    # None of these is a stall.
    torch.save(state, io.BytesIO())
    pickle.dumps(state)
    background = threading.Thread(target=torch.save, args=(state, "f.pt"))
    background.start()
    background.join()

    assert torch.equal(torch.load("a.pt")["weight"], state["weight"])
    assert pickle.loads(pickle.dumps(torch.save)) is torch.save


if __name__ == "__main__":
    main()
