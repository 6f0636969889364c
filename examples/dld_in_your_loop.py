"""Dynamic Loss Decay in a training loop of your own: handwritten digits, 30% of labels wrong."""

import torch
from sklearn.datasets import load_digits

from labelclean import dld_loss, early_learning_end

torch.manual_seed(0)
images, truth = map(torch.tensor, load_digits(return_X_y=True))
images, noisy = (images.float() - 5) / 6, torch.rand(len(truth)) < 0.3
labels = torch.where(noisy, (truth + torch.randint_like(truth, 1, 10)) % 10, truth)
train, test = torch.randperm(len(truth)).split(1200)

for use_dld in (False, True):
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3)
    accuracies: list[float] = []
    for epoch in range(1, 81):
        end = early_learning_end(accuracies) if use_dld else None
        right = 0
        for batch in train[torch.randperm(len(train))].split(100):
            logits = model(images[batch])
            # Every sample here has a class label, so K is about the noise rate. A detector's
            # batch is mostly background, which is why the paper's K is far smaller.
            loss = dld_loss(logits, labels[batch], end and epoch - end, topk=0.3)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            right += int((logits.argmax(dim=1) == labels[batch]).sum())
        accuracies.append(right / len(train))
    accuracy = (model(images[test]).argmax(dim=1) == truth[test]).float().mean()
    name = f"DLD from epoch {end}" if use_dld else "Cross-entropy"
    print(f"{name}: test accuracy {accuracy:.1%}")
