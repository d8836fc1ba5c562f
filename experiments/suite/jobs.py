"""The twelve jobs, and the arms that each of them compares."""

from dataclasses import dataclass, field

Options = dict[str, str | int | float]

WEAK_KEEP = 0.1
FEDAVG: Options = {"keep": 1, "server-optimizer": "none", "guard": 0}
LOW_RATES = (0.01, 0.03, 0.1)
HIGH_RATES = (0.03, 0.1, 0.3)


@dataclass(frozen=True)
class Arm:
    name: str
    options: Options = field(default_factory=dict)
    rival: bool = False  # its learning rate is tuned
    rates: tuple[float, ...] = ()  # if none, those around the default's own
    cost: float = 1  # its time over that of the job's default, roughly

    @property
    def has_cut(self) -> bool:
        return not self.rival and self != POOLED

    @property
    def follows_default(self) -> bool:
        """Whether a change to the default method changes its results."""
        return self.name not in ("fedavg", POOLED.name)


DEFAULT = Arm("default")
MIXED = (
    Arm("mixed-0.4", {"keep": "0.1:60,0.4:40"}, cost=1.4),
    Arm("mixed-1", {"keep": "0.1:60,1:40"}, cost=1.7),
)
THREE_CLASSES = Arm("mixed-3", {"keep": "0.1:5,0.4:4,1:3"}, cost=1.7)
STRONG_ALONE = Arm("strong-alone", {"keep": 0.4, "absent": 0.6}, rival=True, cost=2)
SLIM = Arm("slim", {"keep": 1, "width": 0.39}, rival=True, cost=0.7)
POOLED = Arm("pooled", cost=0.2)


@dataclass(frozen=True)
class Job:
    number: int
    name: str
    data: str  # a key of data.SETS
    options: Options
    seconds: float  # of the default's 100 rounds, roughly; it only orders the runs
    score: str = "accuracy"
    validation: float = 0.1
    fedavg_rates: tuple[float, ...] = LOW_RATES
    more_arms: tuple[Arm, ...] = ()
    pytorch: bool = False
    trained_start: bool = False

    @property
    def arms(self) -> tuple[Arm, ...]:
        fedavg = Arm("fedavg", FEDAVG, rival=True, rates=self.fedavg_rates, cost=2)
        return (DEFAULT, *MIXED, fedavg, *self.more_arms)


def table(number: int, name: str, seconds: float, validation: float) -> Job:
    options: Options = {"owner": "file", "partition": "natural"}
    return Job(
        number, name, name, options, seconds, "auc", validation, more_arms=(POOLED,)
    )


def dirichlet(clients: int, concentration: float) -> Options:
    return {"clients": clients, "partition": f"dirichlet:{concentration}"}


JOBS = (
    table(1, "heart", seconds=3, validation=0.2),
    table(2, "credit", seconds=15, validation=0.1),
    table(3, "mammography", seconds=8, validation=0.2),
    Job(4, "fashion-6000", "fashion-6000", dirichlet(6, 0.5), seconds=30),
    Job(5, "fashion-600", "fashion-600", dirichlet(6, 0.5), seconds=6, validation=0.2),
    *(
        Job(
            number,
            name,
            "cifar",
            dirichlet(100, concentration),
            seconds=33,
            fedavg_rates=HIGH_RATES,
            more_arms=(STRONG_ALONE,),
        )
        for number, name, concentration in ((6, "cifar", 1), (7, "cifar-skewed", 0.1))
    ),
    Job(
        8,
        "femnist",
        "femnist",
        {"partition": "natural"},
        seconds=10,
        fedavg_rates=HIGH_RATES,
        more_arms=(SLIM,),
    ),
    Job(
        9,
        "motionsense",
        "motionsense",
        {"window": 128, "partition": "natural", "test-owners": 0.25},
        seconds=15,
        fedavg_rates=HIGH_RATES,
        more_arms=(THREE_CLASSES,),
    ),
    Job(
        10,
        "shakespeare",
        "shakespeare",
        {"partition": "natural", "test-owners": 0.1},
        seconds=80,
        fedavg_rates=HIGH_RATES,
    ),
    Job(11, "batchnorm", "fashion-10000", dirichlet(100, 1), seconds=40, pytorch=True),
    Job(
        12,
        "trained-start",
        "fashion-halves",
        dirichlet(100, 0.1),
        seconds=35,
        fedavg_rates=(0.003, 0.01, 0.03),
        trained_start=True,
    ),
)
