"""Each budget's present figures and its forecast. Pages, the API, alerts, exports and the close only render them."""

from scheduling.analytics.demand import committed_gpu_seconds_of
from scheduling.analytics.outlook.curve import PacePoint, curve
from scheduling.analytics.outlook.figures import BudgetOutlook, Outlook, Status
from scheduling.analytics.outlook.loader import Outlooks
from scheduling.analytics.outlook.watchlist import Watchlist

__all__ = [
    "BudgetOutlook",
    "Outlook",
    "Outlooks",
    "PacePoint",
    "Status",
    "Watchlist",
    "committed_gpu_seconds_of",
    "curve",
]
