"""Each budget's present figures and its forecast. Pages, the API, alerts, exports and the close only render them.

`loader` reads the records. `demand` and `usage_history` feed `forecast`. `loans` forecasts what running loans return,
and `supply` what a cluster cannot deliver. `figures` computes each budget's figures from those, and adds them up.
"""

from scheduling.analytics.outlook.curve import PacePoint, curve
from scheduling.analytics.outlook.figures import BudgetOutlook, Outlook, Status
from scheduling.analytics.outlook.loader import Outlooks, committed_gpu_seconds_of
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
