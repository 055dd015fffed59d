"""Where each budget stands and where it is heading. Pages, the API, alerts, exports and the close only render it.

`reading` loads the records, `demand` and `supply` feed `forecast`, and `figures` works out and adds up what is shown.
"""

from scheduling.analytics.outlook.curve import Point, curve
from scheduling.analytics.outlook.figures import BudgetOutlook, Outlook, Status
from scheduling.analytics.outlook.reading import Outlooks
from scheduling.analytics.outlook.watchlist import Watchlist

__all__ = ["BudgetOutlook", "Outlook", "Outlooks", "Point", "Status", "Watchlist", "curve"]
