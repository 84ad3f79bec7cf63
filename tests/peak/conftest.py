import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda":  # cuBLAS takes a workspace for each thread, at its first use
        layer = torch.nn.Linear(64, 64, device="cuda")
        layer(torch.ones(64, 64, device="cuda", requires_grad=True)).sum().backward()
    return request.param
