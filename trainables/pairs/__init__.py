"""The pairs task: how related are two data sets?"""
