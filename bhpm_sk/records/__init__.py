"""From patient records to tables of counts and exposure."""

from bhpm_sk.records.counts import CountAggregator
from bhpm_sk.records.partitioned import PartitionedRecords
from bhpm_sk.records.person_time import PersonTimeAggregator
from bhpm_sk.records.propensity import PropensityStrata
from bhpm_sk.records.records import PatientRecords

__all__ = [
    "CountAggregator",
    "PartitionedRecords",
    "PatientRecords",
    "PersonTimeAggregator",
    "PropensityStrata",
]
