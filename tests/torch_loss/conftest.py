import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # PyTorch's spin while they wait, which is slow beside other tests
    yield
    torch.set_num_threads(threads)
