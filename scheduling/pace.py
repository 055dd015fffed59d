from scheduling.outlook import Outlook as Pace

__all__ = ["Pace"]
